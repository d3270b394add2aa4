name: label_poison
about: Attackers train on random labels
fraction: 0.2
