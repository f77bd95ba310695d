# The roles wait for this by themselves. It is removed once done, so each deploy runs it anew.
apiVersion: batch/v1
kind: Job
metadata:
  name: lapse-set-up
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 120
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        - &step
          name: migrate
          image: lapse
          args: [migrate]
          envFrom:
            - configMapRef: { name: lapse-settings }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /run/lapse, readOnly: true }
            - { name: definitions, mountPath: /etc/lapse, readOnly: true }
      containers:
        - <<: *step
          name: apply
          args: [apply, /etc/lapse/lapse.toml]
      volumes:
        - { name: secrets, secret: { secretName: lapse } }
        - { name: definitions, configMap: { name: lapse-definitions } }
