# Gives each claim an empty RAM disk. Name this role in both bootstrapRoles and cleaningRoles.
# Each task may run twice, and cleaning may follow a bootstrap that got only half way.
- name: See whether the RAM disk is mounted
  ansible.builtin.command:
    argv: [findmnt, --mountpoint, "{{ ramdisk_path }}"]
  register: ramdisk_found
  changed_when: false
  failed_when: ramdisk_found.rc > 1

- name: Keep the RAM disk in fstab for as long as the claim lasts
  ansible.builtin.lineinfile:
    path: /etc/fstab
    line: "ramdisk {{ ramdisk_path }} tmpfs size={{ ramdisk_size }},mode=1777,X-mount.mkdir 0 0"
    state: "{{ 'present' if sluice_stage == 'bootstrap' else 'absent' }}"
    create: true
    mode: "0644"

- name: Mount the RAM disk
  ansible.builtin.command:
    argv: [mount, "{{ ramdisk_path }}"]
  when: sluice_stage == "bootstrap" and ramdisk_found.rc != 0

- name: Unmount the RAM disk
  ansible.builtin.command:
    argv: [umount, "{{ ramdisk_path }}"]
  when: sluice_stage == "cleaning" and ramdisk_found.rc == 0
