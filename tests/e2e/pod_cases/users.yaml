# Users, groups, capabilities, sysctls and limits.

- name: image-user
  spec:
    containers:
    - {name: none, command: &who [sh, -c, 'id -u; id -g; id -G; echo $HOME']}
    - {name: named, image: &user "lab.test/user:1", command: *who}
    - {name: numbered, image: &uid "lab.test/uid:1", command: *who}
    - {name: overridden, image: *user, command: *who, securityContext: {runAsUser: 65534}}
    - {name: at-home, image: *user, command: [sh, -c, 'cd && touch f && stat -c "%u %g" . f']}
  expect:
    phase: Succeeded
    containers:
      none: {log: "0\n0\n0\n/root\n"}
      named: {log: "1001\n1002\n1002 1003\n/home/app\n"}
      # A kubelet hands the runtime only the user, so the group after the colon is lost.
      numbered: {log: "1001\n1002\n1002 1003\n/home/app\n"}
      overridden: {log: "65534\n65534\n65534\n/\n"}
      at-home: {log: "1001 1002\n1001 1002\n"}

- name: run-as-user-and-group
  spec:
    securityContext: {runAsUser: 3001, runAsGroup: 4001}
    containers:
    - {name: pods, command: *who}
    - {name: own, command: *who, securityContext: {runAsUser: 3002, runAsGroup: 4002}}
    - name: message
      command: [sh, -c, printf written > /dev/own-log]
      terminationMessagePath: /dev/own-log
  expect:
    phase: Succeeded
    containers:
      pods: {log: "3001\n4001\n4001\n/\n"}
      own: {log: "3002\n4002\n4002\n/\n"}
      message: {message: written}

- name: supplemental-groups-add-to-the-images
  spec:
    securityContext: {supplementalGroups: [5001, 5002], fsGroup: 5003}
    containers:
    - name: member
      image: *user
      command: &groups [sh, -c, 'echo `id -G | tr " " "\n" | sort -n`']
    # As OpenShift picks them: in no passwd file, and so in root's group.
    - {name: unknown, command: *groups, securityContext: {runAsUser: 1000680000}}
  expect:
    phase: Succeeded
    containers: {member: {log: "1002 1003 5001 5002 5003\n"}, unknown: {log: "0 5001 5002 5003\n"}}

- name: fs-group-opens-volumes-to-the-group
  objects: [{apiVersion: v1, kind: Secret, metadata: {name: fs-group}, stringData: {key: "k\n"}}]
  spec:
    securityContext: {runAsUser: 3001, fsGroup: 5003}
    containers:
    - name: main
      command: [sh, -c]
      args:
      - |
        cd /v
        cat secret/key projected/key private/key
        stat -Lc '%n %a' secret/key projected/key private/key work
        stat -Lc %a /var/run/secrets/kubernetes.io/serviceaccount/token
      volumeMounts:
      - {name: secret, mountPath: /v/secret}
      - {name: projected, mountPath: /v/projected}
      - {name: private, mountPath: /v/private}
      - {name: work, mountPath: /v/work}
    volumes:
    - {name: secret, secret: {secretName: fs-group, defaultMode: 0440}}
    - {name: projected, projected: {defaultMode: 0440, sources: [{secret: {name: fs-group}}]}}
    - {name: private, secret: {secretName: fs-group, defaultMode: 0400}}
    - {name: work, emptyDir: {}}
  expect:
    phase: Succeeded
    containers:
      main: {log: "k\nk\nk\nsecret/key 440\nprojected/key 440\nprivate/key 440\nwork 2777\n640\n"}

- name: run-as-non-root
  spec:
    securityContext: {runAsNonRoot: true}
    containers:
    - {name: root-image, command: &id [id, -u]}
    - {name: root-asked, image: *uid, command: *id, securityContext: {runAsUser: 0}}
    - {name: named, image: *user, command: *id}
    - {name: numbered, image: *uid, command: *id}
    - {name: asked, command: *id, securityContext: {runAsUser: 3001}}
  expect:
    phase: Pending
    containers:
      root-image: &held {state: waiting, reason: CreateContainerConfigError}
      root-asked: *held
      named: *held
      numbered: {exitCode: 0, log: "1001\n"}
      asked: {exitCode: 0, log: "3001\n"}

- name: root-reads-all-chowns-and-drops-to-a-user
  spec:
    containers:
    - name: main
      image: *user
      securityContext: {runAsUser: 0}
      command: [sh, -ec]
      args:
      - |
        stat -c %a /etc/shadow
        cat /etc/shadow
        mkdir -m 700 /data /w/data
        chown -R app:app /data /w/data
        su app -c 'id; touch /data/f /w/data/f && stat -c %U /data /w/data/f'
        id -u
      volumeMounts: [{name: w, mountPath: /w}]
    volumes: [{name: w, emptyDir: {}}]
  expect:
    phase: Succeeded
    containers:
      main:
        log: |
          0
          root:*:::::::
          uid=1001(app) gid=1002(app) groups=1002(app),1003(staff)
          app
          app
          0

- name: capabilities
  spec:
    containers:
    - name: default
      command: &capabilities [awk, '/^Cap(Eff|Bnd)/ { print $2 }', /proc/self/status]
    - name: changed
      command: *capabilities
      securityContext: {capabilities: {add: [SYS_PTRACE, IPC_LOCK], drop: [NET_RAW]}}
    - name: only-one
      command: *capabilities
      securityContext: {capabilities: {add: [NET_BIND_SERVICE], drop: [ALL]}}
    - {name: not-root, command: *capabilities, securityContext: {runAsUser: 3001}}
  expect:
    phase: Succeeded
    containers:
      default: {log: "00000000a80425fb\n00000000a80425fb\n"}
      changed: {log: "00000000a80c45fb\n00000000a80c45fb\n"}
      only-one: {log: "0000000000000400\n0000000000000400\n"}
      not-root: {log: "0000000000000000\n00000000a80425fb\n"}

- name: what-lacks-a-capability-is-denied
  spec:
    containers:
    - name: root
      command: [sh, -c, 'touch /f && ! ip link add extra type dummy 2>&1']
      securityContext: {privileged: false, readOnlyRootFilesystem: false}
    - name: dropped
      command: &chown [sh, -c, 'touch /tmp/f && ! chown 7:7 /tmp/f 2>&1']
      securityContext: {capabilities: {drop: [ALL]}}
    - {name: not-root, command: *chown, securityContext: {runAsUser: 3001}}
  expect:
    phase: Succeeded
    containers:
      root: {log: "ip: RTNETLINK answers: Operation not permitted\n"}
      dropped: &denied {log: "chown: /tmp/f: Operation not permitted\n"}
      not-root: *denied

- name: restricted-pod-gains-no-privileges
  spec:
    securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
    containers:
    - name: main
      command: [grep, -E, '^(Uid|CapEff|CapBnd|NoNewPrivs)', /proc/self/status]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  expect:
    phase: Succeeded
    containers:
      main:
        log: "Uid:\t1000\t1000\t1000\t1000\nCapEff:\t0000000000000000\n\
          CapBnd:\t0000000000000000\nNoNewPrivs:\t1\n"

- name: safe-sysctls
  spec:
    securityContext:
      sysctls:
      - {name: kernel.shm_rmid_forced, value: "1"}
      - {name: net.ipv4.ip_local_port_range, value: 40000 41000}
      - {name: net/ipv4/tcp_keepalive_time, value: "321"}
    containers:
    - name: main
      command: [sysctl, -n]
      args: [kernel.shm_rmid_forced, net.ipv4.ip_local_port_range, net.ipv4.tcp_keepalive_time]
  expect: {phase: Succeeded, containers: {main: {log: "1\n40000\t41000\n321\n"}}}

- name: limits-show-in-cgroup-files
  spec:
    containers:
    - name: small
      command: &limits
      - sh
      - -c
      - |
        cd /sys/fs/cgroup
        echo `cat memory.max cpu.max memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us \
          cpu/cpu.cfs_period_us 2>/dev/null`
      resources: {limits: {cpu: 250m, memory: 96Mi}}
    - {name: large, command: *limits, resources: {limits: {cpu: 500m, memory: 160Mi}}}
  expect:
    phase: Succeeded
    qosClass: Guaranteed
    containers: {small: {log: "100663296 25000 100000\n"}, large: {log: "167772160 50000 100000\n"}}

- name: open-files-are-at-the-hard-limit
  spec:
    containers:
    - name: main
      command: [awk, '/open files/ { print ($4 == $5), ($4 > 1024) }', /proc/self/limits]
  expect: {phase: Succeeded, containers: {main: {log: "1 1\n"}}}
