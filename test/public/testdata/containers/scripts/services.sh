set -e
export DOCKER_HOST=unix://$PWD/absent.sock
echo 'services: {web: {image: web}}' | docker compose --file - config --services
