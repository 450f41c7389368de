# docker build -t opforge .                              for CPUs
# docker build -t opforge --build-arg FLAVOUR=cuda .     for NVIDIA GPUs; PyTorch brings its own CUDA libraries
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

# KubeRay's probes call wget, and Ray's cluster launcher ssh and rsync.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends openssh-client rsync wget \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 1000 opforge \
 && python3 -m venv /opt/venv \
 && echo 'PATH=/opt/venv/bin:$PATH' > /etc/profile.d/opforge.sh
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /opt/opforge

# This layer is rebuilt only when the dependencies change.
ARG FLAVOUR=cpu
ARG CPU_TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY pyproject.toml constraints.txt ./
RUN pip install --upgrade pip \
 && case "$FLAVOUR" in \
      cpu) pip install --no-deps --constraint constraints.txt --index-url "$CPU_TORCH_INDEX" torch ;; \
      cuda) ;; \
      *) echo "FLAVOUR must be cpu or cuda" >&2; exit 1 ;; \
    esac \
 && python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; print(*p['dependencies'], *p['optional-dependencies']['server'], sep='\n')" > /tmp/requirements.txt \
 && pip install --constraint constraints.txt --requirement /tmp/requirements.txt

COPY . .
RUN pip install --no-deps .

USER 1000
ENV HOME=/home/opforge RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled MLFLOW_DISABLE_TELEMETRY=true
CMD ["opforge", "--help"]
