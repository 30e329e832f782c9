-- With no repository URL in pyproject.toml, nbdev's "source" links lead nowhere. Drop them.
function Link(link)
  if link.target:match("^/blob/") then
    return {}
  end
end
