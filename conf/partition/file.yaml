name: file
about: A CSV of index,client,split
clients: null
path: null
