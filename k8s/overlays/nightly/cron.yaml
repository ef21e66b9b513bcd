- {op: add, path: /spec/template/spec/containers/0/command, value: [bash, /nightly/nightly.sh]}
- {op: replace, path: /spec/template/spec/containers/0/args, value: [$(TRAINSHED_JOB), /runs/$(RUN)]}
- {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: nightly, mountPath: /nightly}}
- {op: add, path: /spec/template/spec/volumes/-, value: {name: nightly, configMap: {name: nightly}}}
- {op: remove, path: /spec/template/spec/containers/0/livenessProbe}  # recommend has no heartbeat
- {op: add, path: /spec/activeDeadlineSeconds, value: 72000}
- {op: move, from: /spec, path: /job}
- op: add
  path: /spec
  value: {schedule: "0 3 * * *", timeZone: Etc/UTC, concurrencyPolicy: Forbid, jobTemplate: {}}
- {op: move, from: /job, path: /spec/jobTemplate/spec}
- {op: replace, path: /kind, value: CronJob}
