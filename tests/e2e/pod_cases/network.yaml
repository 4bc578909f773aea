- name: containers-share-localhost-and-port-80
  spec:
    containers:
    - name: server
      command: [sh, -c, 'echo hello | nc -l -p 80']
      ports: [{containerPort: 80}]
    - name: main
      command: [sh, -c, 'until nc 127.0.0.1 80 2>/dev/null; do sleep 0.1; done']
  expect:
    phase: Succeeded
    containers: {main: {log: "hello\n"}}

- name: shared-processes-share-the-network-too
  spec:
    shareProcessNamespace: true
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        ip -o -4 address show eth0 | grep -c " $IP/"
        nslookup -type=a kubernetes.default.svc.cluster.local | grep -c 'Address: 10.96.0.1$'
      env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
  expect:
    phase: Succeeded
    containers: {main: {log: "1\n1\n"}}

- name: dns-config-adds-to-the-clusters
  spec:
    dnsConfig:
      nameservers: [192.0.2.53]
      searches: [a.test]
      options: [{name: ndots, value: "2"}]
    containers:
    - name: main
      command: [sh, -c, 'sed "s/ $NAMESPACE\./ NS./" /etc/resolv.conf']
      env: [{name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
  expect: {phase: Succeeded}

- name: dns-policy-default
  spec:
    dnsPolicy: Default
    containers: [{name: main, command: [sh, -c, 'grep -c -e 10.96.0.10 -e cluster.local /etc/resolv.conf; true']}]
  expect:
    phase: Succeeded
    containers: {main: {log: "0\n"}}

- name: host-network-with-the-clusters-names
  spec:
    hostNetwork: true
    dnsPolicy: ClusterFirstWithHostNet
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        [ "$IP" = "$HOST" ] && nslookup -type=a kubernetes.default.svc.cluster.local | grep -c 'Address: 10.96.0.1$'
      env:
      - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
      - {name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
  expect:
    phase: Succeeded
    containers: {main: {log: "1\n"}}
