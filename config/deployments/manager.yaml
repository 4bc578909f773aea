apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-manager
  namespace: sluice-system
  labels: {app.kubernetes.io/name: sluice-manager, app.kubernetes.io/part-of: sluice}
spec:
  # Any further replicas stand by.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sluice-manager}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sluice-manager
        app.kubernetes.io/part-of: sluice
        # It must start on a real node, even if its namespace sends pods to Slurm.
        sluice.dev/slurm: "false"
    spec:
      serviceAccountName: sluice-manager
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # Workers may be Hosts of the pool, which come and go.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        - name: manager
          image: sluice
          args:
            - manager
            - --leader-elect
            - --system-namespace=$(POD_NAMESPACE)
            - --health-address=:9440
            - --metrics-address=:8443
            - --log-format=json
            - --work-dir=/tmp/work
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: metrics, containerPort: 8443}
            - {name: health, containerPort: 9440}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          # No limits: it runs an Ansible process for each host that it bootstraps or cleans.
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # In memory, so that SSH keys never reach the node's disk.
        - name: tmp
          emptyDir: {medium: Memory}
