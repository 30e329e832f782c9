-- The names that users import. nbdev also links any word in backticks that happens to name an internal function.
local public = { FewLabelClassifier = true, add_unlabeled = true, LabelingPage = true }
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
  local name = #link.content == 1 and link.content[1].t == "Code" and link.content[1].text
  local is_automatic = name and not link.target:match("^http") and link.target:match("#(.*)") == name:lower()
  if is_automatic and not public[name] then
    return link.content
  end
end

-- Quarto loads RequireJS and jQuery from another host on every page with a table in an output. No page uses them.
function Meta(meta)
  meta["header-includes"] = meta["header-includes"]:filter(function(include)
    return not pandoc.write(pandoc.Pandoc(include), "html"):find("require.min.js", 1, true)
  end)
  return meta
end
