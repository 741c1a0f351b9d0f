# The Debian package. `make dist` runs nfpm in a folder that it has laid out like the archive.
name: skilld
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: ${MAINTAINER}
homepage: https://github.com/skilld/skilld
license: Apache-2.0
description: |
  Skills for AI agents, run in throwaway containers
  skilld keeps agents' skills, serves them over gRPC and MCP, and runs each
  script in a hardened container that is used once.
umask: 0o022
depends: [ca-certificates, git, init-system-helpers, passwd]
# The engine may be on another host.
recommends: ["docker.io | docker-ce | moby-engine", "docker-cli | docker-ce-cli | moby-cli | docker.io", openssh-client]
suggests: [mmdebstrap]
contents:
  - {src: skilld, dst: /usr/bin/skilld}
  - {src: skillctl, dst: /usr/bin/skillctl}
  - {src: skill-init, dst: /usr/bin/skill-init}
  - {src: skilld.service, dst: /lib/systemd/system/skilld.service}
  - {src: ../deb/skilld.yaml, dst: /etc/skilld/skilld.yaml, type: config|noreplace}
  - {src: completions/bash/*, dst: /usr/share/bash-completion/completions/}
  - {src: completions/zsh/*, dst: /usr/share/zsh/vendor-completions/}
  - {src: completions/fish/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: docs/*, dst: /usr/share/doc/skilld/docs/}
  - {src: LICENSE, dst: /usr/share/doc/skilld/copyright}
scripts:
  postinstall: ../deb/postinst
  preremove: ../deb/prerm
  postremove: ../deb/postrm
