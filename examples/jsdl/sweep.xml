<?xml version="1.0" encoding="UTF-8"?>
<!-- Prints the squares of 1 to 5, one a job. -->
<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl"
    xmlns:posix="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix"
    xmlns:sweep="http://schemas.ogf.org/jsdl/2009/03/sweep"
    xmlns:functions="http://schemas.ogf.org/jsdl/2009/03/sweep/functions">
  <JobDescription>
    <JobIdentification><JobName>squares</JobName></JobIdentification>
    <Application>
      <posix:POSIXApplication>
        <posix:Executable>/bin/sh</posix:Executable>
        <posix:Argument>-c</posix:Argument>
        <posix:Argument>echo $(($0 * $0))</posix:Argument>
        <posix:Argument>N</posix:Argument>
        <posix:Output>square.txt</posix:Output>
      </posix:POSIXApplication>
    </Application>
  </JobDescription>
  <sweep:Sweep>
    <sweep:Assignment>
      <sweep:DocumentNode>
        <sweep:NamespaceBinding ns="http://schemas.ggf.org/jsdl/2005/11/jsdl-posix" prefix="posix"/>
        <sweep:Match>/*//posix:Argument[3]</sweep:Match>
      </sweep:DocumentNode>
      <functions:LoopInteger start="1" end="5"/>
    </sweep:Assignment>
  </sweep:Sweep>
</JobDefinition>
