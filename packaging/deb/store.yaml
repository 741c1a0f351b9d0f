
# The package made this key, which encrypts the secrets. Backups do not hold it,
# so keep a copy elsewhere.
store:
  key_file: /etc/skilld/key
