# What needs a Docker engine or KubeRay's own files. `.ci/run` covers the rest.
name: stack
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker compose up --wait
      - name: The demo has a curve within a minute
        run: |
          timeout 60 bash -c 'until curl -fs "$0" | jq -e "length > 1"; do sleep 2; done' \
            'http://127.0.0.1:6006/data/plugin/scalars/scalars?run=demo&tag=score/train'
      - name: The demo is solved
        run: |
          timeout 300 bash -c 'until docker compose exec -T head rollick runs --json |
            jq -e ".[0].detail == \"solved\" and .[0].score >= 475"; do sleep 5; done'
      - name: A job needs the token
        run: test "$(curl -s -o /dev/null -w '%{http_code}' http://127.0.0.1:8265/api/jobs/)" = 401
      - name: No secret is on a command line
        run: |
          docker compose exec -T head awk 1 /secrets/token /secrets/redis-password >secrets.txt
          ps -eww -o args >processes.txt
          grep -q gcs_server processes.txt && ! grep -qFf secrets.txt processes.txt
      - name: A run can be copied out
        run: mkdir -p runs && docker compose cp head:/runs/demo runs/ && test -f runs/demo/run.json
      - name: The demo is submitted only once
        run: |
          docker compose down && docker compose up --wait
          docker compose exec -T head rollick runs --json | jq -e 'map(.state) == ["finished"]'
      - if: always()
        run: docker compose logs --tail 200

  kuberay:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      KUBERAY_CRD: /tmp/rayclusters.yaml
    steps:
      - uses: actions/checkout@v4
      - run: |
          curl -fsSL -o "$KUBERAY_CRD" \
            https://raw.githubusercontent.com/ray-project/kuberay/v1.4.2/ray-operator/config/crd/bases/ray.io_rayclusters.yaml
      - run: scripts/test tests/service/test_containers.py -k schema
