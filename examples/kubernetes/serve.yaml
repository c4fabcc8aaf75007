# Two servers on one database. They take reports, send alerts and serve the pages. See docs/guides/containers.md.
apiVersion: apps/v1
kind: Deployment
metadata: { name: gobblin }
spec:
  replicas: 2
  selector: { matchLabels: { app: gobblin } }
  template:
    metadata: { labels: { app: gobblin } }
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      automountServiceAccountToken: false
      # A Service called `gobblin` would otherwise add variables such as GOBBLIN_PORT, which look like settings.
      enableServiceLinks: false
      containers:
        - name: serve
          image: example.com/gobblin
          command: [gobblin, serve, --address, "0.0.0.0:8280"]
          ports: [{ name: http, containerPort: 8280 }]
          env:
            - { name: GOBBLIN_WORK_DIR, value: /work/gobblin }
            - { name: GOBBLIN_JOB_HISTORY_STORE_URL, value: "postgres://etl@db/monitoring" }
            - { name: GOBBLIN_JOB_HISTORY_STORE_PASSWORD_FILE, value: /secrets/server/database-password }
            - { name: GOBBLIN_SERVE_TOKEN_FILE, value: /secrets/server/page-token }
            - { name: GOBBLIN_SERVE_INGEST_TOKEN_FILE, value: /secrets/ingest/ingest-token }
            - { name: GOBBLIN_ALERT_CHANNEL_TEAM_TYPE, value: slack }
            - { name: GOBBLIN_ALERT_CHANNEL_TEAM_URL_FILE, value: /secrets/server/slack-webhook }
          # The style sheet needs no token and no database.
          readinessProbe: { httpGet: { path: /style.css, port: http } }
          resources: { requests: { cpu: 100m, memory: 256Mi } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: work, mountPath: /work }
            - { name: server, mountPath: /secrets/server, readOnly: true }
            - { name: ingest, mountPath: /secrets/ingest, readOnly: true }
      volumes:
        - { name: work, emptyDir: {} }
        - { name: server, secret: { secretName: gobblin-server } }
        - { name: ingest, secret: { secretName: gobblin-ingest } }
---
apiVersion: v1
kind: Service
metadata: { name: gobblin }
spec:
  selector: { app: gobblin }
  ports: [{ name: http, port: 8280, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: gobblin }
spec:
  minAvailable: 1
  selector: { matchLabels: { app: gobblin } }
