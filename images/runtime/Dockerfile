# The image that scripts run in. Build it with `make image` or
# `skilld image build`, which also provide a base where no registry answers.
ARG BASE=debian:trixie-slim
FROM ${BASE}

# The Python libraries are those that public skills import most. Debian
# compiles their .pyc files as it installs them; without those, a read-only
# root would recompile every module in every run.
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0 \
      bash ca-certificates curl file git jq procps tzdata unzip zip \
      python3 python-is-python3 python3-pip python3-venv python3-pytest \
      python3-lxml python3-numpy python3-pil python3-requests python3-yaml \
      nodejs npm esbuild \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* /etc/apt/bootstrap-ca.crt /etc/apt/apt.conf.d/90bootstrap-ca

COPY ts-run /usr/local/lib/ts-run

# Debian's sitecustomize only looks for a crash reporter, at a cost to every
# start of Python. pip may install as it likes: the container is thrown away.
# With the locale in an archive, bash opens one file for it, not thirteen.
RUN groupadd --gid 65532 skill \
 && useradd --uid 65532 --gid 65532 --key UID_MAX=65532 --no-log-init --home-dir /tmp/home --shell /bin/bash skill \
 && ln -s ../lib/ts-run/ts-run /usr/local/bin/ts-run \
 && chmod 755 /usr/local/lib/ts-run/ts-run \
 && rm -f /usr/lib/python3.*/sitecustomize.py /usr/lib/python3.*/__pycache__/sitecustomize.* \
 && rm -f /usr/lib/python3.*/EXTERNALLY-MANAGED \
 && localedef --add-to-archive /usr/lib/locale/C.utf8 \
 && python3 -m compileall -q /usr/lib/python3.* /usr/lib/python3/dist-packages

# Every command is looked for along PATH, so its likeliest folders come first.
ENV LANG=C.UTF-8 PATH=/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin
USER 65532:65532
CMD ["bash"]
