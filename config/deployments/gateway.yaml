# By this name, gateways find the virtual kubelet.
apiVersion: v1
kind: Service
metadata:
  name: sluice-directory
  namespace: sluice-system
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: sluice-vkubelet}
  ports:
    - {name: directory, port: 6854}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sluice-gateway
  namespace: sluice-system
  labels: {app.kubernetes.io/name: sluice-gateway, app.kubernetes.io/part-of: sluice}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sluice-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sluice-gateway, app.kubernetes.io/part-of: sluice}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # It has nothing to finish, and its connections end with it.
      terminationGracePeriodSeconds: 1
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/os, operator: In, values: [linux]}
                  - {key: sluice.dev/virtual-node, operator: DoesNotExist}
      tolerations:
        - {operator: Exists}
      containers:
        - name: gateway
          image: sluice
          args:
            - gateway
            - --directory=sluice-directory
            - --key-file=/etc/sluice-gateway/key
            - --pod-addresses=198.18.0.0/15
            - --log-format=json
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          ports:
            - {name: gateway, containerPort: 6853}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          # It makes a network namespace, and gives the node an interface and a route into that.
          securityContext:
            runAsUser: 0
            privileged: true
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: key, mountPath: /etc/sluice-gateway, readOnly: true}
      volumes:
        - name: key
          secret: {secretName: sluice-gateway, defaultMode: 0400}
