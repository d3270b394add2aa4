name: random_update
about: Attackers send Gaussian noise as large as their true update
fraction: 0.2
