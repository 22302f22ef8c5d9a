local api = require "spec.support.api"
local jobs = require "spec.support.jobs"
local ml = require "memlab"
local shell = require "spec.support.shell"

local CLEAN = "id,lower,upper,size\nin,0,3,40\nweights,0,9,10\nout,3,9,30\n"

describe("minimalloc's CSV", function()
  local folder
  before_each(function()
    folder = shell.folder()
  end)
  after_each(function()
    folder:remove()
  end)

  local function convert(text, flags)
    folder:write("input", text)
    local run = folder:run("rm -f output.csv; memlab convert input output.csv " .. (flags or ""))
    return folder:read "output.csv", run.stderr
  end

  it("frees a block before it makes one that starts at the same time", function()
    local info = ml.info(folder:write("input", CLEAN))
    assert.same({ "minimalloc", 50 }, { info.format, info.devices[1].peak_requested_bytes })
  end)

  for name, text in pairs {
    ["as it was written"] = CLEAN,
    ["with the older names, whose end is inclusive"] = "buffer_id,start,end,size\n"
      .. "in,0,2,40\nweights,0,8,10\nout,3,8,30\n",
    ["with other columns, in any order"] = "size,hint,upper,id,lower,gaps,alignment\n"
      .. "30,-1,9,out,3,,1\n40,7,3,in,0,,1\n10,-1,9,weights,0,,1\n",
    ["from a spreadsheet"] = '\239\187\191Buffers\r\n\r\n"ID";"Lower";"Upper";"Size"\r\n'
      .. '"in";0;3;40,0\r\n;;;\r\nweights ; 0;9;10\r\nout;3;9;30',
  } do
    it("is read " .. name, function()
      assert.same({ CLEAN, "" }, { convert(text) })
    end)
  end

  it("puts an empty older block at offset 0, whatever its address", function()
    local trace =
      "device 0 has_segments\nolder_segment 0x2000 4096 0\nolder_block 0 0 0 at=0x1000\n"
    assert.equal("id,lower,upper,size,offset\n0,0,1,0,0\n", (convert(trace)))
  end)

  it("gets offsets from a plan, and is read back with them", function()
    local solved = convert(CLEAN, "--policy planned")
    local expected = "id,lower,upper,size,offset\nin,0,3,40,10\nweights,0,9,10,0\nout,3,9,30,10\n"
    assert.equal(expected, solved)
    local loose = "id,lower,upper,size,offset\nin,0,3,40,0\nweights,0,9,10,90\n"
    assert.equal(loose, (convert(loose)))
    assert.equal(100, ml.info(folder:write("input", loose)).devices[1].peak_reserved_bytes)
  end)

  it("gives its alignment to the plan", function()
    local file = folder:write("input", "id,lower,upper,size,alignment\na,0,1,5,8\nb,0,1,5,8\n")
    assert.equal(16, ml.replay(file).stats.peak_reserved_bytes)
  end)

  it("counts time in requests and frees where a trace has none, and numbers its blocks", function()
    local trace = "older_block 7 5 0\na 1 10 0 tag=x\nr 1 2\nf 7\na 2 20 0 tag=x\nf 1\n"
    assert.equal("id,lower,upper,size\n0,0,2,5\n1,1,4,10\n2,3,5,20\n", (convert(trace)))
  end)

  it("has no ID that a spreadsheet would take for a formula", function()
    assert.equal("id,lower,upper,size\n0,1,2,10\n", (convert 'a 1 10 0 tag="=1+1"\n'))
  end)

  for text, warning in pairs {
    ["id,lower,upper,size\na,1,1,4\n"] = "input:2: a block whose upper is its lower",
    [CLEAN .. "Total,3,21,80\n"] = "input:5: the row is the total of those above it",
    ["id,lower,upper,size,gaps\na,0,9,4,2-3\n"] = "input:2: gaps are ignored",
    ["id,lower,upper,size,alignment\na,0,9,4,2\nb,0,9,4,3\n"] = "input:3: the alignments differ",
    ["id,lower,upper,size,offset\na,0,9,4,0\nb,0,9,4,\n"] = "input:3: only some blocks have",
    ["id,lower,upper,size,offset\na,0,9,4,0\nb,0,9,4,3\n"] = "they make blocks overlap",
    ["a 1 10 0\noom 5 0\n"] = "leaves out the requests that failed: 1",
  } do
    it("warns that " .. warning, function()
      local written, said = convert(text)
      api.contains(said, warning)
      assert.equal("id,lower,upper,size", written:match "^[^\n]*")
    end)
  end

  for text, cause in pairs {
    ["id,lower,size\na,0,4\n"] = "input:1: there is no column upper",
    ["id,lower,start,upper,size\n"] = "input:1: two columns give lower",
    ["id,lower,upper,size\na,0,4\n"] = "input:2: the header has 4 columns, but this row has 3",
    ["id,lower,upper,size\na,5,4,1\n"] = "input:2: upper is less than lower",
    ["id,lower,upper,size\na,0,4,-1\n"] = "input:2: size is '-1', but must be a whole number",
    ["id,lower,upper,size\na,0,4,1.2E+11\n"] = "which a spreadsheet has probably rounded",
    ["id,lower,upper,size\na,,4,1\n"] = "input:2: lower is empty",
    ["device 0\na 1 1 0\ndevice 1\na 1 1 0\n"] = "holds one GPU, and the trace has 2",
  } do
    it("is refused where " .. cause, function()
      local written, said = convert(text)
      api.contains(said, cause)
      assert.is_nil(written)
    end)
  end

  it("never replaces an RMM log", function()
    folder:write("input", CLEAN)
    folder:write("log.csv", jobs.simple.rmm)
    api.contains(folder:run("memlab convert input log.csv").stderr, "holds an RMM log")
    assert.equal(jobs.simple.rmm, folder:read "log.csv")
  end)
end)
