apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-dashboard
  namespace: sluice-system
  labels: {app.kubernetes.io/name: sluice-dashboard, app.kubernetes.io/part-of: sluice}
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sluice-dashboard}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sluice-dashboard
        app.kubernetes.io/part-of: sluice
        # It must start on a real node, even if its namespace sends pods to Slurm.
        sluice.dev/slurm: "false"
    spec:
      # It has no identity. Each request carries its visitor's token.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dashboard
          image: sluice
          # Add --name for each name that browsers use, and --namespace if the pool's is another.
          args:
            - dashboard
            - --bearer
            - --address=:8443
            - --health-address=:9440
            - --log-format=json
          ports:
            - {name: https, containerPort: 8443}
            - {name: health, containerPort: 9440}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: authority, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        - name: authority
          configMap: {name: kube-root-ca.crt}
---
apiVersion: v1
kind: Service
metadata:
  name: sluice-dashboard
  namespace: sluice-system
  labels: {app.kubernetes.io/name: sluice-dashboard, app.kubernetes.io/part-of: sluice}
spec:
  selector: {app.kubernetes.io/name: sluice-dashboard}
  ports:
    - {name: https, port: 443, targetPort: https}
