<pool type="dir">
  <name>default</name>
  <target><path>/srv/pool</path></target>
</pool>
