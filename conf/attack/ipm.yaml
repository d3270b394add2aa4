name: ipm
about: Attackers send -2 times the honest mean (simulation only)
fraction: 0.2
