name: topk
about: Only the largest numbers of a change
share: 0.2
