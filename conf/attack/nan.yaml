name: nan
about: Attackers send NaN
fraction: 0.2
