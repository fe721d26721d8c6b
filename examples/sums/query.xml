<?xml version="1.0" encoding="utf-8"?>
<!-- pilotage submit query.xml with the entities production=P26ia,out=FOLDER -->
<job name="count" maxFilesPerProcess="2" filesPerHour="600">
  <command>
    echo "$JOBID has $INPUTFILECOUNT files"
    cat `cat $FILELIST` > $JOBID.picoDst
  </command>
  <input URL="catalog:star.bnl.gov?production=&production;,filetype=daq_reco_MuDst,storage!=hpss" nFiles="all"/>
  <stdout URL="file:&out;/$JOBID.log"/>
  <output fromScratch="*.picoDst" toURL="file:&out;/"/>
</job>
