name: CI
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - name: Put conda on PATH, for scripts/install-servers
        run: echo "$CONDA/condabin" >>"$GITHUB_PATH"
      - name: Let Chromium have its sandbox
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: bash .ci/run

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    env: {COMPOSE_PROFILES: full}
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --build --wait --wait-timeout 600
      - name: The histories grow, and equal their sources
        run: |
          get() { curl -fsS -H 'Authorization: Bearer varve-stack-token' "http://127.0.0.1:$1/api/v1/tables/$2/history?limit=1" | jq -e '.total > 10'; }
          export -f get
          timeout 180 bash -c 'until get 7420 public.orders && get 7421 postgres.orders && get 7421 mysql.orders && get 7421 kafka.stock; do sleep 5; done'
          for daemon in varve varve-lake; do docker compose exec -T "$daemon" varve verify -c /etc/varve/varve.yaml; done
      - name: Trino reads the lake
        run: docker compose exec -T trino trino --execute 'SELECT count(*) > 10 FROM lake.postgres.orders' | grep true
      - if: failure()
        run: docker compose logs --tail 200
