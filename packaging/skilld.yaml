# skilld's configuration. As shipped, the daemon serves the
# operator on its local socket, and runs get no network and no secrets.
#
# To use an example, remove the # in front of it and of the keys above it.
# docs/configuration.md lists every key, and those that SIGHUP reloads.

# Where to listen. TCP needs TLS, and callers then need a token or a certificate.
#listen: ["unix:///run/skilld/skilld.sock", ":7443"]
#tls:
#  cert: /etc/skilld/tls/server.crt
#  key: /etc/skilld/tls/server.key

# Folders of skills that the default tenant can use as they are.
#skills_dirs: [/srv/skills]

# What a run gets unless it asks, and the most that any run may ask for.
#defaults: {timeout: 60s, memory: 1GiB, cpus: 1, pids: 256}
#ceiling: {timeout: 1h, memory: 16GiB}

# What the host gives to all runs together. Lower it if other services live here.
#capacity: {runs: 8, memory: 12GiB}

# The only way to a non-public address, for a grant or source that names the host in full.
#hosts:
#  tracker.corp.example: 10.0.0.7

# Skills' libraries come from the host's or the public indexes, unless these name others.
#dependencies:
#  python_index: https://packages.example.com/simple/
#  npm_registry: https://packages.example.com/npm/

# Searches are also sent to skills.sh, unless this is off.
#skills_sh: {enabled: false}

#metrics: {listen: "127.0.0.1:9464"}

# The tenant "default" always exists. Give a tenant a token with
# "skillctl token create --tenant NAME".
#tenants:
#  sandbox: {}
#  acme:
#    ceiling: {timeout: 10m, memory: 4GiB}
#    concurrency: 8
#    install:
#      sources: ["github.com/acme/*"]
#      review: true
#      credentials:
#        github.com: {token_file: /etc/skilld/acme-github-token}
#    grants:
#      - source: github.com/acme/skills
#        skill: release-notes
#        network: ["api.github.com:443"]
#        credentials: [{secret: GITHUB_TOKEN, hosts: ["api.github.com:443"]}]
