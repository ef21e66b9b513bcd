# The shared patches cannot reach a CronJob's pod, so a service account or queue goes here.
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 3 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 72000
      backoffLimit: 10
      podFailurePolicy:
        rules: [{action: FailJob, onExitCodes: {operator: In, values: [1, 2]}}]
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: 120
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: trainshed
              image: trainshed-cpu
              command: [bash, /nightly/nightly.sh, $(TRAINSHED_JOB), /runs/$(RUN)]
              envFrom:
                - configMapRef: {name: options}
                - secretRef: {name: credentials, optional: true}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {cpu: "2", memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data, readOnly: true}
                - {name: runs, mountPath: /runs}
                - {name: nightly, mountPath: /nightly}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: data}}
            - {name: runs, persistentVolumeClaim: {claimName: runs}}
            - {name: nightly, configMap: {name: nightly}}
            - {name: tmp, emptyDir: {}}
