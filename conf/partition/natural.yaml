name: natural
about: The clients that the data has by itself (writers, files)
clients: null
