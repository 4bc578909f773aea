-- Written by Sluice. Keeps a job that may have several nodes within one site.

-- The bridge lists here the sites that some node has, as Slurm refuses any other feature.
local SITES = "/etc/slurm/sluice-sites"

local function given(number)
  return number ~= nil and number ~= slurm.NO_VAL and number ~= 0
end

local function may_span(job)
  if job.max_nodes == 1 then return false end
  -- Slurm gives --nodes=1-4 as many as it can.
  local several = given(job.max_nodes) or (given(job.min_nodes) and job.min_nodes > 1)
  -- It has named every node that it gets.
  if job.req_nodes and not several and not given(job.num_tasks) then return false end
  return several or (given(job.num_tasks) and job.num_tasks > 1) or job.tres_per_job ~= nil
end

local function chooses_for_itself(features)
  for name in features:gmatch("[^&|,()%[%]*]+") do
    if name == "sluice.any-site" or name == "sluice.no-site" or name:find("^sluice%.site%-") then
      return true
    end
  end
  return false
end

local function sites()
  local found, file = {}, io.open(SITES)
  if file then
    for line in file:lines() do table.insert(found, line) end
    file:close()
  end
  return found
end

function slurm_job_submit(job, partitions, uid)
  local features = job.features or ""
  if not may_span(job) or chooses_for_itself(features) then return slurm.SUCCESS end
  local known = sites()
  if #known == 0 then return slurm.SUCCESS end
  if features:find("[%[*]") then
    if #known == 1 then return slurm.SUCCESS end
    slurm.log_user("%s", "Slurm cannot keep a job with this constraint within one site. Add "
      .. "&sluice.any-site, or one of " .. table.concat(known, ", ") .. ".")
    return slurm.ERROR
  end
  -- Slurm reads a constraint from left to right. In brackets, all nodes share one alternative.
  local choice = #known == 1 and known[1] or "[" .. table.concat(known, "|") .. "]"
  job.features = features == "" and choice or features .. "&" .. choice
  return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
  return slurm.SUCCESS
end
