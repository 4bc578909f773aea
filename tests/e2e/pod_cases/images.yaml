# What an image contributes, how the command is found, and images that cannot be had.

- name: entrypoint-rules
  spec:
    containers:
    - {name: neither, image: &entry "lab.test/entrypoint:1"}
    - {name: args, image: *entry, args: [--help, "", "a  b", $HOME, "*"]}
    - {name: command, image: *entry, command: [echo, own]}
    - {name: both, image: *entry, command: [echo, own], args: [args]}
  expect:
    phase: Succeeded
    containers:
      neither: {log: "entry default\n"}
      args: {log: "entry --help  a  b $HOME *\n"}
      command: {log: "own\n"}
      both: {log: "own args\n"}

- name: image-env-is-text-and-can-be-overridden
  spec:
    containers:
    - name: plain
      image: *entry
      command: [sh, -c, 'echo "$FROM_IMAGE $TRICKY $COPY"']
      env: [{name: COPY, value: $(FROM_IMAGE)}]
    - name: overridden
      image: *entry
      command: [sh, -c, 'echo "$FROM_IMAGE [${TRICKY-unset}]"']
      env: [{name: FROM_IMAGE, value: pod}, {name: TRICKY, value: ""}]
  expect:
    phase: Succeeded
    containers: {plain: {log: "image a \"b\" $HOME `c` $(FROM_IMAGE)\n"}}

- name: working-directories-are-created
  spec:
    containers:
    - {name: default, command: [pwd]}
    - {name: image, image: *entry, command: [sh, -c, 'pwd && touch f']}
    - {name: pod, image: *entry, command: [pwd], workingDir: /new dir/below}
    - name: in-volume
      command: [sh, -c, 'pwd && touch f && ls /w/deep']
      workingDir: /w/deep
      volumeMounts: [{name: w, mountPath: /w}]
    volumes: [{name: w, emptyDir: {}}]
  expect: {phase: Succeeded, containers: {image: {log: "/srv/work\n"}}}

- name: command-is-found-by-the-containers-path-and-directory
  objects:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: command-is-found}
    data: {tool: "#!/bin/sh\necho \"$0\" \"$@\"\n"}
  spec:
    containers:
    - name: path
      command: [tool, a]
      env: [{name: PATH, value: "/absent:/tools"}]
      volumeMounts: &tools [{name: tools, mountPath: /tools}]
    - {name: relative, command: [./tool, b], workingDir: /tools, volumeMounts: *tools}
    volumes: [{name: tools, configMap: {name: command-is-found, defaultMode: 0755}}]
  expect: {phase: Succeeded, containers: {path: {log: "/tools/tool a\n"}}}

- name: commands-that-cannot-start
  spec:
    containers:
    - {name: not-executable, command: [/etc/passwd]}
    - {name: not-on-path, command: [sh], env: [{name: PATH, value: /absent}]}
    - {name: not-split, command: [echo hello]}
    - {name: file-as-directory, command: ["true"], workingDir: /etc/passwd}
  expect: {phase: Failed, containers: {not-on-path: {reason: StartError, exitCode: 128}}}

- name: python-with-libraries-and-semaphores
  spec:
    containers:
    - name: main
      image: lab.test/python:3
      command: [python3, -c]
      args:
      - |
        import multiprocessing, os, sys
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(abs, [-1, -2]), os.getpid(), sys.executable)
  expect: {phase: Succeeded, containers: {main: {log: "[1, 2] 1 /usr/bin/python3\n"}}}

- name: pull-policy-never
  spec:
    containers: [{name: main, image: "lab.test/never-pulled:1", imagePullPolicy: Never}]
  expect: {phase: Pending, containers: {main: {reason: ErrImageNeverPull}}}

- name: invalid-image-names
  spec:
    containers:
    - {name: capitals, image: "lab.test/BusyBox:1"}
    - {name: digest, image: "lab.test/busybox@sha256:123"}
  expect:
    phase: Pending
    containers: {capitals: {reason: InvalidImageName}, digest: {reason: InvalidImageName}}
