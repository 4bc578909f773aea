# The root file system, /dev, and the files that give a pod its name.

- name: root-is-writable-and-private
  spec:
    containers:
    - name: writer
      command: [sh, -ec]
      args:
      - |
        trap 'touch /w/written' EXIT
        mkdir /new
        touch /tmp/f /root/f /etc/f
        echo extra >> /etc/group
        rm /bin/vi
        tail -n 1 /etc/group
      volumeMounts: &w [{name: w, mountPath: /w}]
    - name: reader
      command: [sh, -c]
      args:
      - |
        until [ -f /w/written ]; do sleep 0.3; done
        ls -d /new /tmp/f /root/f /etc/f /bin/vi 2>/dev/null
        grep -c extra /etc/group
        exit 0
      volumeMounts: *w
    volumes: &work [{name: w, emptyDir: {}}]
  expect: {phase: Succeeded, containers: {reader: {log: "/bin/vi\n0\n"}}}

- name: root-is-fresh-after-a-restart
  spec:
    restartPolicy: OnFailure
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        [ -f /w/f ] || { touch /f /tmp/f /dev/shm/f /w/f; exit 1; }
        ls /f /tmp/f /dev/shm/f /w/f 2>/dev/null
        exit 0
      volumeMounts: *w
    volumes: *work
  expect: {phase: Succeeded, containers: {main: {restarts: 1, log: "/dev/shm/f\n/w/f\n"}}}

- name: root-holds-large-files
  spec:
    containers:
    - name: main
      command: [sh, -ec]
      args:
      - for f in /big /tmp/big; do head -c 80000000 /dev/zero > $f; stat -c %s $f; rm $f; done
  expect: {phase: Succeeded, containers: {main: {log: "80000000\n80000000\n"}}}

- name: root-shows-the-image-and-not-the-host
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        find /tmp /root /dev/shm -mindepth 1
        ls -d /home/* /shared /usr /etc/slurm /etc/localtime 2>/dev/null
        stat -c %a /tmp
  expect: {phase: Succeeded, containers: {main: {log: "1777\n"}}}

- name: read-only-root
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        for f in /f /tmp/f /etc/hosts /dev/shm/f /dev/termination-log /w/f; do
          touch $f 2>/dev/null && echo $f
        done
      securityContext: {readOnlyRootFilesystem: true}
      volumeMounts: *w
    volumes: *work
  expect:
    phase: Succeeded
    containers: {main: {log: "/etc/hosts\n/dev/shm/f\n/dev/termination-log\n/w/f\n"}}

- name: dev-shm-is-shared-unless-replaced
  spec:
    initContainers: [{name: init, command: [sh, -c, echo shared > /dev/shm/f]}]
    containers:
    - {name: shared, command: [sh, -c, ls /dev/shm; cat /dev/shm/f]}
    - {name: replaced, command: [ls, /dev/shm], volumeMounts: [{name: m, mountPath: /dev/shm}]}
    volumes: [{name: m, emptyDir: {medium: Memory}}]
  expect: {phase: Succeeded, containers: {shared: {log: "f\nshared\n"}, replaced: {log: ""}}}

- name: hostname-is-the-pods-name
  spec:
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        hostname; echo $HOSTNAME; cat /etc/hostname
        awk -v ip=$IP '$1 == ip { $1 = "IP"; print }' /etc/hosts
      env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
  expect: {phase: Succeeded}

- name: hostname-and-subdomain
  spec:
    hostname: worker-0
    subdomain: workers
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        hostname; echo $HOSTNAME
        awk '/worker-0/ { print $2, $3 }' /etc/hosts | sed "s/\.$NAMESPACE\.svc\.[^ ]*/.DOMAIN/"
      env: [{name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]
  expect:
    phase: Succeeded
    containers: {main: {log: "worker-0\nworker-0\nworker-0.workers.DOMAIN worker-0\n"}}

- name: host-aliases
  spec:
    hostAliases:
    - {ip: 192.0.2.1, hostnames: [one.test, uno.test]}
    - {ip: "2001:db8::2", hostnames: [two.test]}
    containers:
    - {name: main, command: [grep, -E, '^127.0.0.1|one\.test|two\.test', /etc/hosts]}
  expect:
    phase: Succeeded
    containers:
      main: {log: "127.0.0.1\tlocalhost\n192.0.2.1\tone.test\tuno.test\n2001:db8::2\ttwo.test\n"}

- name: dns-config
  spec:
    dnsPolicy: None
    dnsConfig:
      nameservers: [192.0.2.53, 192.0.2.54]
      searches: [a.test, b.test]
      options: [{name: ndots, value: "2"}]
    containers: [{name: main, command: [sort, /etc/resolv.conf]}]
  expect:
    phase: Succeeded
    containers:
      main:
        log: |
          nameserver 192.0.2.53
          nameserver 192.0.2.54
          options ndots:2
          search a.test b.test

- name: hosts-file-is-managed-unless-mounted
  objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: own-hosts}, data: {f: "# Own\n"}}]
  spec:
    containers:
    - {name: managed, command: &heading [head, -n1, /etc/hosts]}
    - {name: own, command: *heading, volumeMounts: [{name: c, mountPath: /etc/hosts, subPath: f}]}
    volumes: [{name: c, configMap: {name: own-hosts}}]
  expect:
    phase: Succeeded
    containers: {managed: {log: "# Kubernetes-managed hosts file.\n"}, own: {log: "# Own\n"}}

- name: hosts-file-on-the-nodes-network
  spec:
    hostNetwork: true
    containers: [{name: main, command: *heading}]
  expect:
    phase: Succeeded
    containers: {main: {log: "# Kubernetes-managed hosts file (host network).\n"}}

# Not mv, which copies where it cannot rename.
- name: python-renames-a-folder-of-the-image
  spec:
    containers:
    - name: main
      image: lab.test/python:3
      command: [python3, -c]
      args:
      - |
        import os
        before = sorted(os.listdir("/usr/share"))
        os.rename("/usr/share", "/moved")
        print(os.path.exists("/usr/share"), sorted(os.listdir("/moved")) == before != [])
  expect: {phase: Succeeded, containers: {main: {log: "False True\n"}}}
