# A pipeline that has only the server's URL and its ingest token. See docs/guides/containers.md.
apiVersion: batch/v1
kind: CronJob
metadata: { name: orders }
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 40
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            fsGroup: 65532
            seccompProfile: { type: RuntimeDefault }
          automountServiceAccountToken: false
          # A Service called `gobblin` would otherwise add variables such as GOBBLIN_PORT, which look like settings.
          enableServiceLinks: false
          containers:
            - name: orders
              image: example.com/orders
              env:
                - { name: GOBBLIN_WORK_DIR, value: /work/gobblin }
                - { name: GOBBLIN_JOB_HISTORY_STORE_URL, value: "http://gobblin:8280" }
                - { name: GOBBLIN_JOB_HISTORY_STORE_TOKEN_FILE, value: /secrets/ingest/ingest-token }
                - { name: GOBBLIN_SHUTDOWN_ON_SIGNAL, value: "true" }
                - { name: GOBBLIN_ALERT_EXPECTED_CRON, value: "0 2 * * *" }
                - { name: GOBBLIN_ALERT_EXPECTED_ZONE, value: Etc/UTC }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: work, mountPath: /work }
                - { name: ingest, mountPath: /secrets/ingest, readOnly: true }
          volumes:
            - { name: work, emptyDir: {} }
            - { name: ingest, secret: { secretName: gobblin-ingest } }
