DOCKER_HOST=unix://$PWD/absent.sock docker ps 2> /dev/null
