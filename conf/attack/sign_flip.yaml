name: sign_flip
about: Attackers send the negated update
fraction: 0.2
