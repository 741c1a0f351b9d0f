# The runtime image, with the large programs that some skills call. Build it
# with `skilld image build --full`. internal/run/fullimage lists what makes a skill get it.
ARG BASE=skilld-runtime:latest

# Only /opt/conda leaves this stage. The host's pip settings, with any password
# in them, stay in the engine's build cache.
FROM ${BASE} AS extras
USER root
COPY host /host
COPY install-conda.py /src/
ENV PIP_CONFIG_FILE=/host/pip.conf PIP_NO_CACHE_DIR=1 PIP_ONLY_BINARY=:all: PIP_RETRIES=2 PIP_ROOT_USER_ACTION=ignore \
    PIP_CERT=/host/ca.crt SSL_CERT_FILE=/host/ca.crt
RUN cat /etc/ssl/certs/ca-certificates.crt >> /host/ca.crt && mkdir /opt/conda
# Debian lacks most of these, and its yq is another program than the one that skills call.
RUN pip install --target /src 'py-rattler~=0.28.0' && python3 /src/install-conda.py /opt/conda \
      'powershell 7.*' 'go-yq 4.*' 'age 1.*' 'go-sops 3.*' 'kubernetes-client 1.*' 'kubernetes-helm 4.*' \
 || echo "WARNING: conda-forge did not answer, so the image lacks pwsh, yq, kubectl and others. Once it answers, build with --force."

FROM ${BASE}
USER root

# The host's certificates are for an apt mirror with a private CA. The libraries
# are those that wheels load and do not bring. Docker's are clients: a sandbox has no engine.
COPY host/apt-ca.crt /tmp/
RUN export DEBIAN_FRONTEND=noninteractive \
 && if [ -s /tmp/apt-ca.crt ]; then echo 'Acquire::https::CAInfo "/tmp/apt-ca.crt";' > /etc/apt/apt.conf.d/90host-ca; fi \
 && apt-get update \
 && apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0 \
      libreoffice-calc libreoffice-draw libreoffice-impress libreoffice-writer python3-uno \
      chromium chromium-driver \
      ghostscript poppler-data poppler-utils qpdf pandoc tesseract-ocr tesseract-ocr-chi-sim \
      ffmpeg graphviz imagemagick libmagickcore-7.q16-10-extra librsvg2-bin libharfbuzz-subset0 \
      gh g++ gcc libc6-dev pkgconf python3-dev \
      default-jdk-headless lua5.4 php-cli python3-tk ruby zsh \
      libegl1 libglu1-mesa libodbc2 libportaudio2 libxkbcommon-x11-0 libzbar0t64 \
      espeak-ng espeak-ng-espeak libheif-examples mediainfo sox xauth xvfb \
      docker-cli docker-compose git-lfs gitleaks just net-tools redis-tools restic socat \
      7zip bats dos2unix fzf parallel xmlstarlet zstd \
      bind9-dnsutils iproute2 netcat-openbsd openssh-client postgresql-client whois \
      cloc gnupg inotify-tools libimage-exiftool-perl lsof psmisc qrencode shellcheck tmux uuid-runtime \
      fonts-crosextra-caladea fonts-crosextra-carlito fonts-noto-cjk fonts-noto-color-emoji \
 && apt-get clean \
 && rm -rf /var/lib/apt/lists/* /tmp/apt-ca.crt /etc/apt/apt.conf.d/90host-ca

COPY chromium /usr/local/bin/
COPY link-browsers /tmp/
RUN chmod 755 /usr/local/bin/chromium && sh /tmp/link-browsers && rm /tmp/link-browsers

# Every run has a new HOME, where LibreOffice would spend seconds on a profile. It
# takes two starts to finish one, and resets an unfinished one, macros and all.
# The font cache goes by folders' times, which the layer above has rounded.
RUN fc-cache --force --system-only \
 && for start in 1 2; do HOME=/tmp/home soffice --headless --terminate_after_init; done \
 && grep -q ooSetupInstCompleted /tmp/home/.config/libreoffice/*/user/registrymodifications.xcu \
 && cp -r /tmp/home/.config/libreoffice /etc/skilld/home/.config/ \
 && chmod -R go+rX /etc/skilld/home/.config/libreoffice \
 && find /tmp -mindepth 1 -delete

COPY --from=extras /opt/conda /opt/conda
# bin/pwsh looks for PowerShell beside the path that it was called by, so it cannot be linked.
RUN for program in powershell/pwsh bin/age bin/age-keygen bin/helm bin/kubectl bin/sops bin/yq; do \
      if [ -e /opt/conda/$program ]; then ln -s /opt/conda/$program /usr/local/bin/; fi; \
    done

# Browser drivers and node-gyp are told that what they would download is here. The runtime image's
# preloaded library would otherwise stop programs built with AddressSanitizer. PowerShell must not call home.
ENV PLAYWRIGHT_BROWSERS_PATH=/tmp/home/.cache/ms-playwright PLAYWRIGHT_SKIP_BROWSER_DOWNLOAD=1 \
    PLAYWRIGHT_SKIP_BROWSER_GC=1 \
    PUPPETEER_EXECUTABLE_PATH=/usr/local/bin/chromium PUPPETEER_SKIP_DOWNLOAD=1 \
    CHROME_BIN=/usr/local/bin/chromium CHROME_PATH=/usr/local/bin/chromium \
    SE_CHROMEDRIVER=/usr/bin/chromedriver SE_OFFLINE=true \
    npm_package_config_node_gyp_nodedir=/opt/node ASAN_OPTIONS=verify_asan_link_order=0 \
    POWERSHELL_TELEMETRY_OPTOUT=1 POWERSHELL_UPDATECHECK=Off
USER 65532:65532
