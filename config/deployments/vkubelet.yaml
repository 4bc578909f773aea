apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-vkubelet
  namespace: sluice-system
  labels: {app.kubernetes.io/name: sluice-vkubelet, app.kubernetes.io/part-of: sluice}
spec:
  # Any further replicas stand by.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sluice-vkubelet}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sluice-vkubelet
        app.kubernetes.io/part-of: sluice
        # It must start on a real node, even if its namespace sends pods to Slurm.
        sluice.dev/slurm: "false"
    spec:
      serviceAccountName: sluice-vkubelet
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
        - name: vkubelet
          image: sluice
          args:
            - vkubelet
            - --leader-elect
            - --system-namespace=$(POD_NAMESPACE)
            - --health-address=:9440
            - --metrics-address=:8443
            - --log-format=json
            - --cert-dir=/tmp
            - --pod-addresses=198.18.0.0/15
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: kubelet, containerPort: 10250}
            - {name: directory, containerPort: 6854}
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
          # No limits: its memory grows with the number of pods.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        # In memory, so that private keys never reach the node's disk.
        - name: tmp
          emptyDir: {medium: Memory}
