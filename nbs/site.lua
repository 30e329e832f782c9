-- With no repository URL in pyproject.toml, nbdev's "source" links lead nowhere. Drop them.
function Link(link)
  if link.target:match("^/blob/") then
    return {}
  end
end

-- Quarto loads RequireJS and jQuery from another host on every page with a table in an output. No page uses them.
function Meta(meta)
  meta["header-includes"] = meta["header-includes"]:filter(function(include)
    return not pandoc.write(pandoc.Pandoc(include), "html"):find("require.min.js", 1, true)
  end)
  return meta
end
