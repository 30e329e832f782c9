-- The names that users import. nbdev also links any word in backticks that happens to name an internal function.
local public = { FewLabelClassifier = true, LabelingPage = true }
local file = assert(os.getenv("PUBLIC_NAMES"), "Build the site with scripts/docs.")
for line in io.lines(file) do
  for name in (line:match("^from fastai_lp%S+ import (.*)") or ""):gmatch("[%w_]+") do
    public[name] = name ~= "label" -- which is nearly always the column
  end
end

function Link(link)
  if link.target:match("^/blob/") then -- with no repository URL in pyproject.toml, "source" links lead nowhere
    return {}
  end
  local linked_twice = pandoc.utils.stringify(link.content):match("^%[([%w_.]+)%]%(.*%)$") -- by us, and then by nbdev
  if linked_twice then
    return pandoc.Link(pandoc.Code(linked_twice), link.target)
  end
  local name = #link.content == 1 and link.content[1].t == "Code" and link.content[1].text
  local is_automatic = name and not link.target:match("^http") and link.target:match("#(.*)") == name:lower()
  if is_automatic and not public[name] then
    return link.content
  end
end

-- nbdev spells out a signature's type aliases, and each type's module. These patterns shorten them again, in order.
local SHORTER = {
  { "%f[%w]collections%.abc%.", "" },
  { "%f[%w]typing%.", "" },
  { "%f[%w]fastai_lp%.[%l_.]+%.(%u)", "%1" },
  { "str | os%.PathLike%[str%]", "PathLike" },
  { "pandas%.DataFrame | PathLike", "Table" },
  { "str | Sequence%[str%]", "Names" },
  { "str | int | float | bool", "Label" },
}

function CodeBlock(block)
  if block.text:match("^def ") then
    for _, change in ipairs(SHORTER) do
      block.text = block.text:gsub(change[1], change[2])
    end
    return block
  end
end

-- Quarto loads RequireJS and jQuery from another host on every page with a table in an output. No page uses them.
function Meta(meta)
  meta["header-includes"] = meta["header-includes"]:filter(function(include)
    return not pandoc.write(pandoc.Pandoc(include), "html"):find("require.min.js", 1, true)
  end)
  return meta
end
