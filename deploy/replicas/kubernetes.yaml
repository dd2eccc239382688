# Set the image, and make the Secret `schedsup` with the keys database-url, token and
# dashboard-token. Then: kubectl apply -f deploy/replicas/kubernetes.yaml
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
apiVersion: apps/v1
kind: Deployment
metadata:
  name: schedsup
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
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
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: schedsup}
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: schedsup
          image: schedsup:local
          args: [run]
          env:
            - {name: SCHEDSUP_LISTEN, value: "0.0.0.0:8750"}
            - {name: SCHEDSUP_DRAIN, value: 5m}
            - name: SCHEDSUP_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: schedsup, key: database-url}
            - name: SCHEDSUP_TOKEN
              valueFrom:
                secretKeyRef: {name: schedsup, key: token}
            - name: SCHEDSUP_DASHBOARD_TOKEN
              valueFrom:
                secretKeyRef: {name: schedsup, key: dashboard-token}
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
            # Longer than `run_lease`: it fails while a replica keeps its runs through an outage.
            failureThreshold: 6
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
        - {name: state, emptyDir: {}}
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
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: schedsup
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: schedsup}
