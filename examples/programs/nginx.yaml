# nginx starts as root, listens on port 80, and runs its workers as www-data.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: nginx
          image: lab.test/debian:13
          command: [nginx, -g, "daemon off;"]
          ports:
            - containerPort: 80
          readinessProbe:
            httpGet: {port: 80}
            periodSeconds: 1
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports:
    - port: 80
