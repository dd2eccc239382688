# Set the image, then: kubectl apply -f deploy/kubernetes
apiVersion: v1
kind: ConfigMap
metadata:
  name: schedsup
data:
  schedules.toml: |
    [[entries]]
    name = "disk"
    when = "every 15m"
    command = "df -h /var/lib/schedsup"
    timeout = "1m"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: schedsup
spec:
  # Block storage: SQLite and the owner's lock are not safe on NFS.
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 4Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: schedsup
spec:
  replicas: 1
  strategy:
    type: Recreate  # a state folder has one owner
  selector:
    matchLabels: {app.kubernetes.io/name: schedsup}
  template:
    metadata:
      labels: {app.kubernetes.io/name: schedsup}
    spec:
      # Longer than the drain and `kill_after`, so that every run's end is recorded.
      terminationGracePeriodSeconds: 330
      # The Service's name would put SCHEDSUP_PORT and the like among the settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Otherwise every mount would open the state's private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: schedsup
          image: schedsup:local
          # The pod that replaces an evicted one may start while that one still drains.
          args: [run, --standby]
          env:
            - {name: SCHEDSUP_LISTEN, value: "0.0.0.0:8750"}
            - {name: SCHEDSUP_DRAIN, value: 5m}
            # Without this Secret, a bearer is generated into the state folder.
            - name: SCHEDSUP_TOKEN
              valueFrom:
                secretKeyRef: {name: schedsup, key: token, optional: true}
          ports:
            - {name: http, containerPort: 8750}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 50m, memory: 192Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # No subPath: such a mount never sees a change to the ConfigMap.
            - {name: config, mountPath: /etc/schedsup, readOnly: true}
            - {name: state, mountPath: /var/lib/schedsup}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: schedsup}}
        - {name: state, persistentVolumeClaim: {claimName: schedsup}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: schedsup
spec:
  selector: {app.kubernetes.io/name: schedsup}
  ports:
    - {name: http, port: 8750, targetPort: http}
