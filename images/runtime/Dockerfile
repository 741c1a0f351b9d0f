# The image that scripts run in. Build it with `make image` or
# `skilld image build`, which also provide the folder "host", and a base where
# no registry answers.
ARG BASE=debian:trixie-slim
FROM ${BASE} AS debian

# The Python libraries are those that public skills import most. Debian
# compiles their .pyc files as it installs them; without those, a read-only
# root would recompile every module in every run. A manylinux wheel may count on
# the X libraries. It may count on libGL too, which takes 200 MB and is in the full image.
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0 \
      bash ca-certificates curl file git jq procps unzip zip \
      bc bsdextrautils bzip2 gawk gettext-base libxml2-utils make patch ripgrep rsync sqlite3 tree wget xxd xz-utils \
      libgomp1 libsm6 libxext6 libxrender1 netbase tzdata tzdata-legacy \
      fontconfig fonts-dejavu-core fonts-liberation fonts-wqy-microhei \
      python3 python-is-python3 python3-pip python3-venv python3-pytest \
      python3-lxml python3-numpy python3-pil python3-requests python3-yaml \
      esbuild \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/*

# Only /out leaves this stage. Its tools, and the host's pip settings with any
# password in them, stay in the engine's build cache.
FROM debian AS extras
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update \
 && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0 locales patchelf tcc

# With the locales in an archive, bash opens one file for its own, not thirteen.
RUN mkdir -p /out/opt /out/usr/lib/locale /out/usr/local/bin /out/usr/local/lib \
 && localedef --prefix /out --add-to-archive /usr/lib/locale/C.utf8 \
 && localedef --prefix /out --inputfile en_US --charmap UTF-8 en_US.UTF-8

COPY addrconfig.c /src/
RUN tcc -shared -nostdlib -o /out/usr/local/lib/addrconfig.so /src/addrconfig.c \
 && patchelf --clear-execstack --add-needed libc.so.6 /out/usr/local/lib/addrconfig.so

# Debian has no uv, and its Node is past its end of life. A host that reaches
# only an apt mirror still gets an image, without the first and with the second.
COPY host /host
COPY install-conda.py /src/
ENV PIP_CONFIG_FILE=/host/pip.conf PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all: PIP_RETRIES=2 PIP_ROOT_USER_ACTION=ignore \
    PIP_CERT=/host/ca.crt SSL_CERT_FILE=/host/ca.crt
RUN cat /etc/ssl/certs/ca-certificates.crt >> /host/ca.crt
RUN pip install --target /uv 'uv~=0.13.0' && cp /uv/bin/uv /uv/bin/uvx /out/usr/local/bin/ \
 || echo "WARNING: no Python index gave uv, so the image lacks it. Correct pip's settings, and build with --force."
RUN pip install --target /src 'py-rattler~=0.28.0' && python3 /src/install-conda.py /opt/node 'nodejs 24.*' \
 && mv /opt/node /out/opt/ \
 || echo "WARNING: conda-forge gave no Node, so the image gets Debian's older one. Once it answers, build with --force."

FROM debian
COPY --from=extras /out /
RUN if [ -d /opt/node ]; then ln -s /opt/node/bin/node /opt/node/bin/npm /opt/node/bin/npx /usr/bin/; else \
      apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends -o Dpkg::Use-Pty=0 nodejs npm \
      && apt-get clean && rm -rf /var/lib/apt/lists/*; \
    fi
COPY ts-run /usr/local/lib/ts-run
COPY blocking-stdio.cjs /usr/local/lib/
COPY matplotlibrc /etc/

# Debian's sitecustomize only looks for a crash reporter, at a cost to every
# start of Python. pip may install as it likes: the container is thrown away.
# The links are where agents keep skills and files; /etc/skilld/home becomes HOME.
# Agents in containers have their home in /root or /home/node, so root's own moves aside.
RUN groupadd --gid 65532 skill \
 && useradd --uid 65532 --gid 65532 --key UID_MAX=65532 --no-log-init --home-dir /tmp/home --shell /bin/bash skill \
 && ln -s ../lib/ts-run/ts-run /usr/local/bin/ts-run \
 && chmod 755 /usr/local/lib/ts-run/ts-run \
 && echo /usr/local/lib/addrconfig.so > /etc/ld.so.preload \
 && rm -rf /var/tmp && ln -s /tmp /var/tmp \
 && mkdir -p /mnt/skills /mnt/user-data \
 && for kind in examples organization private public user; do ln -s /skills /mnt/skills/$kind; done \
 && for dir in /mnt/data /mnt/user-data/outputs /mnt/user-data/uploads /home/claude; do ln -s /workspace $dir; done \
 && mv /root /var/root && sed -i '/^root:/s|:/root:|:/var/root:|' /etc/passwd \
 && for dir in /root /home/node; do ln -s /tmp/home $dir; done \
 && for agent in .agents .claude .codex .config/opencode .copilot .cursor .gemini .openclaw .openclaw/workspace; do \
      mkdir -p /etc/skilld/home/$agent && ln -s /skills /etc/skilld/home/$agent/skills; done \
 && rm -f /etc/apt/bootstrap-ca.crt /etc/apt/apt.conf.d/90bootstrap-ca \
 && rm -f /usr/lib/python3.*/sitecustomize.py /usr/lib/python3.*/__pycache__/sitecustomize.* \
 && rm -f /usr/lib/python3.*/EXTERNALLY-MANAGED \
 && python3 -m compileall -q /usr/lib/python3.* /usr/lib/python3/dist-packages

# Every command is looked for along PATH, so its likeliest folders come first.
ENV LANG=C.UTF-8 PATH=/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin \
    MATPLOTLIBRC=/etc/matplotlibrc NODE_OPTIONS=--require=/usr/local/lib/blocking-stdio.cjs
USER 65532:65532
CMD ["bash"]
