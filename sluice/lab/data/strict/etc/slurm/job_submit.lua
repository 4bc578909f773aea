-- Requires an account, chooses the partition, and rejects the options named in /etc/slurm/rejected.

local SHORT_MINUTES = 240

local given = {
  ["comment"] = function(job) return job.comment ~= nil end,
  ["gres"] = function(job) return job.tres_per_node ~= nil end,
  ["gpus"] = function(job) return job.tres_per_job ~= nil end,
  ["mem"] = function(job) return job.min_mem_per_node ~= nil end,
  ["mem-per-cpu"] = function(job) return job.min_mem_per_cpu ~= nil end,
  ["nice"] = function(job) return job.nice ~= slurm.NO_VAL end,
  ["no-requeue"] = function(job) return job.requeue == 0 end,
  ["partition"] = function(job) return job.partition ~= nil end,
  ["time-min"] = function(job) return job.time_min ~= slurm.NO_VAL end,
}

local function rejected()
  local file = assert(io.open("/etc/slurm/rejected"))
  local text = file:read("*a")
  file:close()
  return text:gmatch("%S+")
end

function slurm_job_submit(job, partitions, uid)
  if job.account == nil then
    slurm.log_user("Say which project pays for this job.")
    return slurm.ERROR
  end
  for option in rejected() do
    if given[option](job) then
      slurm.log_user("This centre does not take --%s. See the user guide.", option)
      return slurm.ERROR
    end
  end
  if job.partition == nil then
    local long = job.time_limit ~= slurm.NO_VAL and job.time_limit > SHORT_MINUTES
    job.partition = long and "long" or "short"
  end
  return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
  return slurm.SUCCESS
end
