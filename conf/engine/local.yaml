name: local
about: Worker processes on this machine; no daemon and no socket
workers: auto
