name: replacement
about: Attackers train on random labels and scale the update by the round's clients
fraction: 0.2
