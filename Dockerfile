# Corral's server. It suits the Nomad engine and simulated devices; beside real devices, use examples/corral.service.
FROM python:3.12-slim

WORKDIR /usr/src/corral
COPY pyproject.toml constraints.txt README.md ./
COPY scripts/launcher.py scripts/
COPY corral corral
COPY migrations migrations
COPY app app
RUN pip install --no-cache-dir --constraint constraints.txt .

ENV CORRAL_HOST=0.0.0.0 CORRAL_DATA_DIR=/var/lib/corral
VOLUME /var/lib/corral
WORKDIR /var/lib/corral
EXPOSE 7470
HEALTHCHECK CMD ["python", "-c", "import socket; socket.create_connection(('127.0.0.1', 7470), 3)"]
ENTRYPOINT ["corral"]
CMD ["serve"]
