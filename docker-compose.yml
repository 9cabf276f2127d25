# PostgreSQL for a Corral that runs on this machine. Corral itself stays outside, next to the devices.
#   export POSTGRES_PASSWORD=...
#   docker compose up --detach --wait
#   CORRAL_DATABASE_URL=postgresql://corral:$POSTGRES_PASSWORD@127.0.0.1/corral scripts/serve
services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: corral
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --username, corral, --host, 127.0.0.1]
      interval: 2s
      retries: 30

volumes:
  postgres:
