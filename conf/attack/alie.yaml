name: alie
about: Attackers send the honest mean less 1.5 standard deviations (simulation only)
fraction: 0.2
