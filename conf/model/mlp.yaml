name: mlp
about: Fully connected layers with ReLU
hidden: [200]
