-- Forwards each CT and MR series to Hilum, once Orthanc has had nothing new of it for StableAge.
function OnStableSeries(seriesId, tags, metadata)
  if tags['Modality'] == 'CT' or tags['Modality'] == 'MR' then
    local request = { Resources = { seriesId }, Synchronous = false }
    RestApiPost('/modalities/hilum/store', DumpJson(request, true))
  end
end
