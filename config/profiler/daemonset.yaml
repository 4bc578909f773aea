apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sluice-profiler
  namespace: sluice-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sluice-profiler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sluice-profiler}
    spec:
      serviceAccountName: sluice-profiler
      # So that the network settings which it checks are the node's. It listens on no port.
      hostNetwork: true
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/os, operator: In, values: [linux]}
                  - {key: sluice.dev/virtual-node, operator: DoesNotExist}
                  - {key: sluice.dev/profiled-by-manager, operator: DoesNotExist}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: profiler
          # Any image with Python 3.9 or later. For GFLOPS, it also needs a tuned BLAS.
          image: python:3-slim
          command: [python3, /program/profiler.pyz]
          args: [--node=$(NODE), --host-root=/host, --every=300]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          # A limit would be what the benchmark measures.
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            # Only root can list /var/log/pods, which tells the system's pods from work.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: program, mountPath: /program}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: pods, mountPath: /host/var/log/pods, readOnly: true}
      volumes:
        - {name: program, configMap: {name: sluice-profiler}}
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: pods, hostPath: {path: /var/log/pods}}
