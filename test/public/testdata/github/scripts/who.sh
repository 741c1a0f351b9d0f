set -e
gh api user --jq .login
gh auth token | cut -c 1-18
