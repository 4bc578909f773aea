# The package munge adds a user, and gives it some folders and a key.
apiVersion: v1
kind: Pod
metadata:
  name: apt
spec:
  restartPolicy: Never
  hostAliases:
    - {ip: 10.77.0.1, hostnames: [lab.test]}
  containers:
    - name: apt
      image: lab.test/debian:13
      env:
        - {name: DEBIAN_FRONTEND, value: noninteractive}
      command: [sh, -ec]
      args:
        - |
          apt-get update
          apt-get install --yes munge
          setpriv --reuid=munge --regid=munge --init-groups id
