# One image for the hub and the sites. It holds no key, no user's data and no torch.
# The base can be any Debian-like image with Python 3.11 or later.
ARG BASE_IMAGE=python:3.13-slim
FROM ${BASE_IMAGE}
ENTRYPOINT ["esnfed"]

# What is installed under /llm adds to the image's packages. Caches go in the kit, because the root is read-only.
ENV PATH=/opt/esnfed/bin:$PATH \
    HOME=/tmp \
    PYTHONUNBUFFERED=1 \
    PYTHONUSERBASE=/llm \
    HF_HOME=/llm/models \
    NUMBA_CACHE_DIR=/kit/cache \
    MPLCONFIGDIR=/kit/cache \
    FLWR_TELEMETRY_ENABLED=0 \
    FLWR_DISABLE_UPDATE_CHECK=1 \
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1

# A new volume takes the owner and mode of the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home esnfed \
    && install -d -o esnfed -g esnfed -m 700 /kit /data /llm /kits/hub /kits/sites/site-1 /kits/sites/site-2 \
        /kits/sites/site-3 /demo/site-1 /demo/site-2 /demo/site-3 \
    && python3 -m venv --system-site-packages /opt/esnfed \
    && pip install --quiet --no-cache-dir uv

# The libraries have a layer of their own, which an edit to the code leaves alone.
COPY pyproject.toml /source/
RUN uv pip install --quiet --no-cache --compile-bytecode --python /opt/esnfed -r /source/pyproject.toml
COPY . /source
# Each new kit starts with the compiled kernels. An old setuptools would keep torch from installing its own.
RUN uv pip install --quiet --no-cache --compile-bytecode --python /opt/esnfed --no-deps /source \
    && uv pip uninstall --quiet --python /opt/esnfed setuptools \
    && python -c "from esnfed_core.reservoir import warm_up; warm_up(); import esnfed_core.preparation.kernels, esnfed_core.features.ramp_kernels" \
    && chown -R esnfed: /kit

USER 10001:10001
